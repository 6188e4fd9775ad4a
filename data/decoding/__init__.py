"""Decoding of image and mask files into uint8 arrays."""
