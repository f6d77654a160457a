"""Lowers complex numbers, Fourier transforms and audio front ends."""
