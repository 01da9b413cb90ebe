"""Why a model scored a patient as it did, in terms that a pathologist can check."""
