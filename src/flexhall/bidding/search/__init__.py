"""Find what to offer the grid."""
