"""The formats of Zeiss, Nikon and Leica, whose libraries come with the `microscopy` extra."""
