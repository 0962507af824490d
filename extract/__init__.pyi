from .features import extract_features as extract_features
