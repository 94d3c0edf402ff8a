import cv2
import lightning
import numpy as np
import pytest
import safetensors.torch
import torch
from torchvision.models import resnet18

from tests.helpers import cartoon, quiet_trainer
from torch_align import DetectionDataModule, DetectorFit, FaceDetector, Source
from torch_align.data.gallery import read_gallery
from torch_align.images.picture import Picture
from torch_align.models.detectors.convnet import ConvNet
from torch_align.solvers.resnet_start import start_from_resnet


def test_a_detector_learns_from_scenes_in_wider_faces_published_layout(tmp_path):
    random, lines = np.random.default_rng(0), ["0--Parade/empty.jpg", "0", "0 0 0 0 0 0 0 0 0 0 "]
    (images := tmp_path / "WIDER_train/images/0--Parade").mkdir(parents=True)
    cv2.imwrite(str(images / "empty.jpg"), np.zeros((50, 50, 3), np.uint8))
    for index in range(40):
        pixels, points = cartoon(random)
        scene = np.pad(pixels, ((40, 40), (40, 40), (0, 0)), constant_values=75)
        cv2.imwrite(str(images / f"{index}.jpg"), scene[..., ::-1])
        x, y = points.mean(0) + 40 - (24, 30)
        lines += [
            f"0--Parade/{index}.jpg",
            "2",
            f"{x} {y} 48 56 0 0 0 0 0 0 ",
            "9 9 -3 5 0 0 0 0 0 0",
        ]
    (tmp_path / "wider_face_split").mkdir()
    (tmp_path / "wider_face_split/wider_face_train_bbx_gt.txt").write_text("\n".join(lines))
    lightning.seed_everything(0)
    verifier = [(8, 4, 4), (16, 3, 2), (32, 3, 3)]
    detector = FaceDetector([(8, 5, 5), (16, 3, 2), (16, 3, 1)], [verifier, verifier])
    data = DetectionDataModule([Source(str(tmp_path))], validation=0.3, batches=60, batch_size=3)
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(DetectorFit(detector, learning_rate=0.02), data)
    assert trainer.callback_metrics["validation/recall"] >= 90
    best = detector.find_faces(Picture(scene)).boxes[0].numpy()
    np.testing.assert_allclose(best, [x, y + 11, x + 48, y + 56], atol=8)


def test_a_labeller_gives_the_roll_of_a_face_that_has_only_a_box(tmp_path, photo):
    (tmp_path / "train/images").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "train/images/a.jpg"), np.rot90(photo, -1)[..., ::-1])
    (tmp_path / "train/label.txt").write_text("# a.jpg\n280 140 170 210\n")
    plain, labelled = (
        read_gallery([Source(str(tmp_path), labeller=m)], 0) for m in (None, "face68")
    )
    assert plain.faces[0, 4] == 0
    assert abs(np.degrees(labelled.faces[0, 4]) - 90) < 10


def test_a_verifier_starts_as_the_resnet_that_it_is_a_part_of(tmp_path):
    torch.manual_seed(0)
    resnet, path = resnet18(), tmp_path / "resnet.safetensors"
    for name, tensor in resnet.state_dict().items():
        if name.endswith(("bn1.weight", "bn2.weight", "downsample.1.weight")):
            tensor.uniform_(0.1, 0.3)
    resnet.layer1[0].bn1.weight.data[::2] = 0  # So these are the channels to do without.
    safetensors.torch.save_file(resnet.state_dict(), path)
    network = ConvNet([(64, 7, 2), (0, 3, 2), (64, 3, 1, 32), (64, 3, 1, 64), (128, 3, 2, 128)])
    start_from_resnet(network, path)
    network[-1] = torch.nn.Identity()
    pixels = torch.randint(256, (4, 32, 32, 3))
    start = torch.nn.Sequential(*list(resnet.children())[:5], resnet.layer2[0])
    expected = start((pixels.permute(0, 3, 1, 2) - 128) / 64).permute(0, 2, 3, 1)
    torch.testing.assert_close(network(pixels), 2 * expected, atol=0.01, rtol=0.01)
    with pytest.raises(ValueError, match="is not a ResNet-18 that the last verifier is a part of"):
        start_from_resnet(ConvNet([(32, 4, 2)]), path)
