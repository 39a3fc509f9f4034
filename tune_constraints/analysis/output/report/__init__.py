"""The report: one HTML file with no script and nothing to fetch.

A section is a module with a `section` function, a template of the same name, and a place in
`_page.SECTIONS`.
"""
