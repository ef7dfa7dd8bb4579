power_count: 5
discount_count: 10
fruit_distance: 1
horizon: 5
seekers: 12
