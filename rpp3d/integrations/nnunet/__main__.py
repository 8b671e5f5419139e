"""Prints the value for nnU-Net's variable nnUNet_extTrainer."""

from pathlib import Path

if __name__ == "__main__":
    print(Path(__file__).resolve().with_name("_lookup"))
