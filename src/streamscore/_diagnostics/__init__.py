"""Error diagnostics: mergeable histograms of the loss over features, and the search for slices in them."""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
