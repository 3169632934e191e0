# @package _global_
device: auto  # CUDA if torch finds a GPU and Triton is installed, else the CPU
