"""Jobs on a whole folder of NAVSIM's caches: scoring a submission, packing, and labelling a vocabulary."""
