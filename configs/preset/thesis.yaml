# @package _global_
preset: thesis
