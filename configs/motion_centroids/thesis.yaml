# The thesis has no such experiment, so this is the default with more scenes.
scenes: 500
