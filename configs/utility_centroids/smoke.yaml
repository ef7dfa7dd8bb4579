powers: 5
discounts: 10
fruit_distance: 1
horizon: 5
seekers: 12
