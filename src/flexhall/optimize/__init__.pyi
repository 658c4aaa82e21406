from .model_set import ModelSet
from .models.baselines.gaussian_processes import with_mean
from .models.interface import Posterior, TrainingData
from .models.standardization import standardised

__all__ = ["ModelSet", "Posterior", "TrainingData", "standardised", "with_mean"]
