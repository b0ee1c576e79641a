"""One search over every dimension of the envelope, aimed from the candidate's code and guided by coverage."""
