"""Object poses: the task, and its scoring on ground-truth boxes and on detections."""
