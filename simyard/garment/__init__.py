"""Meshing sewing patterns and draping them on a body.

Lengths are in centimeters. The y axis points up, and the body faces +z.
"""
