"""Paired statistics as pure functions of scores, without files or figures."""
