# @package _global_
preset: smoke
