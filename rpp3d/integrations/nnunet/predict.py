"""The command nnUNetv2_predict_rpp3d: nnU-Net's own, with `nnUNetPredictor_rpp3d` as its predictor.

It takes the arguments of nnUNetv2_predict, or with -m those of nnUNetv2_predict_from_modelfolder.
"""

import sys

from rpp3d.integrations.nnunet._modules import nnunet
from rpp3d.integrations.nnunet._predictor import nnUNetPredictor_rpp3d


def main() -> None:
    """Runs nnU-Net's command, so that its arguments are always those of the installed release."""
    command = nnunet("inference.predict_from_raw_data")
    theirs, command.nnUNetPredictor = command.nnUNetPredictor, nnUNetPredictor_rpp3d
    try:
        if "-m" in sys.argv[1:]:
            command.predict_entry_point_modelfolder()
        else:
            command.predict_entry_point()
    finally:
        command.nnUNetPredictor = theirs


if __name__ == "__main__":
    main()
