"""Select `Diagnostic` objects by code."""


def get_codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def find_diagnostic(diagnostics, code):
    (diagnostic,) = (diagnostic for diagnostic in diagnostics if diagnostic.code == code)
    return diagnostic
