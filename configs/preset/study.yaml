# @package _global_
preset: study
