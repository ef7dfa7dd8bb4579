# @package _global_
preset: tuned
