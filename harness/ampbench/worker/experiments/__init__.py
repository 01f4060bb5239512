"""Controlled experiments for `explain`, and `doctor`'s trial. Like audits, they only measure."""
