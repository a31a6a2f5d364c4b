"""The cues: what the merge tree knows of each region and each border, as rows of sums over their pixels.

A region's row:

    0           112           128         144      160    161     162   163      164      165     166
    | COLOR     | ORIENTATION | ROUGHNESS | MOTTLE | AREA | LIGHT | RED | YELLOW | ENERGY | SLOPE | SQUARES |
     4 x 5 x 5   8 + 1 bins    16 bins     16 bins

Each of the four histograms sums to the area. Each is padded with zeros to a multiple of 16 columns, so that it
is a whole number of vectors on any processor.

A border's row:

    0               1 ...
    | BORDER_LENGTH | the BORDER_CUES, in their order |
"""

LIGHT_BINS = 4
HUE_BINS = 5  # for each of the two axes of colour
DIRECTIONS = 8
TEXTURE_BINS = 16

# The first column of each histogram.
COLOR = 0  # lightness, red and yellow jointly
ORIENTATION = 112  # the gradient's direction, then one bin for "flat"
ROUGHNESS = 128  # the gradient's energy, relative to the lightness
MOTTLE = 144  # how much the colour varies nearby

AREA = 160
LIGHT = 161
RED = 162
YELLOW = 163
ENERGY = 164  # the logarithm of the gradient's energy
SLOPE = 165  # the length of the gradient of lightness and colour together
SQUARES = 166  # light² + red² + yellow², for the variance
REGION_WIDTH = 167

BORDER_CUES = (
    "light_slope",
    "light_slope_wide",
    "color_slope",
    "color_slope_wide",
    "relative_slope",
    "light_change",
    "color_change",
    "texture_change",
    "unvisited",
    "filtered_step",
)
BORDER_LENGTH = 0
FIRST_BORDER_CUE = 1
FILTERED_STEP = FIRST_BORDER_CUE + BORDER_CUES.index("filtered_step")
BORDER_WIDTH = FIRST_BORDER_CUE + len(BORDER_CUES)
