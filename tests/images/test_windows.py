import torch

from torch_align.images.windows import FlatImages


def test_a_repeated_picture_is_held_once():
    one, other = torch.rand(3, 6, 7), torch.rand(1, 5, 4)
    corners, pictures = torch.tensor([[1, 2]] * 3), torch.arange(3)
    for images, length in (([one, other, one], 146), (one.expand(3, -1, -1, -1), 126)):
        flat = FlatImages.of(images)
        assert len(flat.pixels) == length
        for window, image in zip(flat.windows(pictures, corners, 2, 3), images, strict=True):
            assert window.equal(image[:, 2:5, 1:3].expand(3, -1, -1))


def test_each_copy_in_an_expanded_batch_gets_its_own_gradient():
    images = torch.rand(1, 6, 7).expand(2, -1, -1, -1).requires_grad_()
    FlatImages.of(images).windows(torch.arange(2), torch.zeros(2, 2).long(), 2, 2).sum().backward()
    assert images.grad.sum((1, 2, 3)).tolist() == [4, 4]
