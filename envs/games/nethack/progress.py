"""How far a game of NetHack has come, on the scale of Paglieri et al., "BALROG" (arXiv 2411.13543)."""

# Their figures for each depth and each experience level from 1 up, in ten-thousandths.
# fmt: off
BY_DEPTH = (
    0, 154, 175, 212, 265, 354, 485, 696, 977, 1256, 1613, 2061, 2566, 2925, 3088, 3249, 3401, 3526, 3655, 3790,
    3929, 4083, 4258, 4452, 4664, 5068, 5544, 6016, 6465, 6913, 7101, 7176, 7232, 7284, 7328, 7369, 7421, 7471,
    7537, 7610, 7674, 7725, 7772, 7813, 7859, 7890, 7930, 7967, 8018, 8068,
)
BY_LEVEL = (
    0, 185, 208, 242, 291, 369, 508, 745, 1170, 1791, 2548, 3326, 4144, 4940, 5779, 6261, 6563, 6810, 7015, 7174,
    7287, 7371, 7443, 7513, 7586, 7642, 7703, 7760, 7783, 7805,
)
# fmt: on


def progress(depth: int, level: int) -> float:
    reached = (table[min(at, len(table)) - 1] for table, at in ((BY_DEPTH, depth), (BY_LEVEL, level)) if at > 0)
    return max(reached, default=0) / 10_000
