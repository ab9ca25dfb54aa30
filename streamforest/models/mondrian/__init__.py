"""Mondrian forests (Lakshminarayanan et al., 2014) and deep forests (He et al., 2020)."""
