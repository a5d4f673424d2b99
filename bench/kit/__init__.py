"""Everything that needs a GPU, as a bundle to carry to one."""
