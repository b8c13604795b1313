"""`label`: makes a folder of masks with SAM 2, from boxes or from a few labelled frames of each video."""
