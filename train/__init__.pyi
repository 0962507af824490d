from .extensions import Extension as Extension
from .fitting import fit as fit
