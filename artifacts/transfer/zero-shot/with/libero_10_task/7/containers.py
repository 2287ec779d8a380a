import numpy as np
from objects import pick_retry



def find_container(objects, min_hollow=0.05):
    """The widest of `objects` (from find_objects) that is hollow by `min_hollow` metres or more: a basket, even when it runs
    out of the image and find_places lists no cavity for it. Falls back on the widest of all; None if `objects` is empty."""
    deep=[o for o in objects if o.hollow>=min_hollow]
    return max(deep or objects,key=lambda o:o.size[1],default=None)
