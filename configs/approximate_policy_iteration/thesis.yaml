# The thesis does not run it. These are the sizes of Kemertas and Jepson (2022).
classes: 20
members: 10
greedy_error: 0.1
rounds: 100
