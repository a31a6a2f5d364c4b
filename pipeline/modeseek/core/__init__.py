"""What every other package uses: errors, boxes, locations, units and the description of an image."""
