# @package _global_
preset: full_study
