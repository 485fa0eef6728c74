"""Works out what an action does: predicted from its text, observed on its stage."""
