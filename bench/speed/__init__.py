"""Speed on a GPU, side by side. The submodules need the peers; this file does not."""

OURS = "tdsl"

# Ours is last, so that the peers' figures are saved if it takes the process down.
CONTENDERS = ("eager", "compile", "max-autotune", "jax", OURS)

# The seconds for which one case may have the GPU.
MEASURING_LIMIT = 150

# Inputs rotate through enough copies to fill the L2 cache this many times, up to as many sets of
# pointers as a generated library keeps graphs for.
CACHE_FILLS = 4
MAX_INPUT_SETS = 32
