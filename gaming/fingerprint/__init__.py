"""Tests on the identity of a configuration: finding them, and trying both their sides."""
