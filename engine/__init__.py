"""Records a candidate's traces, replays them, and compares the results with the reference's."""
