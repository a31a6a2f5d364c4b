"""From a store to answers: query, evaluate, plot, report and export."""
