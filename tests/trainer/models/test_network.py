import pytest
import torch
from safetensors.torch import save_file

from pipeline.common.errors import UserError
from trainer.checkpoints.architecture import Architecture
from trainer.checkpoints.networks import local_weights, pretrained_network, random_network

slow = pytest.mark.slow


def depthflow(backbone, size=64, width=8):
    return Architecture(model="depthflow", backbone=backbone, size=size, width=width)


@pytest.mark.parametrize(
    ("backbone", "parameters"), [("mit-b0", 13_793_734), ("mit-b1", 33_588_870), ("mit-b2", 55_678_598)]
)
def test_the_network_has_as_many_parameters_as_the_released_one(backbone, parameters):
    network = random_network(depthflow(backbone, 512, 256))
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize(
    ("backbone", "size"),
    [
        ("mit-b0", 100),
        ("resnet18", 100),
        ("convnext_atto", 64),
        ("efficientnet_b0", 64),
        ("mobilenetv3_small_050", 64),
        ("pvt_v2_b0", 64),
        pytest.param("swin_tiny_patch4_window7_224", 256, marks=slow),
        pytest.param("hrnet_w18_small", 64, marks=slow),
    ],
)
def test_any_four_stride_backbone_gives_logits_that_depend_on_both_pictures(backbone, size):
    image, flow = (torch.rand(2, 3, size, size, requires_grad=True) for _ in range(2))
    logits = random_network(depthflow(backbone, size))(image, flow)
    assert logits.shape == (2, 2, size, size)
    logits.square().sum().backward()
    assert image.grad.any() and flow.grad.any()


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("resnet81", "Unknown backbone 'resnet81'.*resnet18"),
        ("resnet18.no_such_tag", "Unknown backbone"),
        ("hf-hub:somebody/something", "Unknown backbone"),
        ("vit_tiny_patch16_224", "one stride.*--vit"),
        ("mixer_s16_224", r"strides \[16\]"),
    ],
)
def test_a_wrong_backbone_is_explained(backbone, message):
    with pytest.raises(UserError, match=message):
        random_network(depthflow(backbone))


def save_published(backbone, folder):
    """Writes a classifier as its library publishes it. Returns how it computes the coarsest features."""
    if backbone == "mit-b0":
        from transformers import SegformerConfig, SegformerForImageClassification

        classifier = SegformerForImageClassification(SegformerConfig()).eval()
        classifier.save_pretrained(folder)
        return lambda x: classifier.segformer(x, output_hidden_states=True).hidden_states[-1]
    import timm

    classifier = timm.create_model(backbone).eval()
    save_file(classifier.state_dict(), folder / "model.safetensors")
    return lambda x: classifier.forward_intermediates(x, intermediates_only=True)[-1]


@pytest.mark.parametrize("backbone", ["mit-b0", "resnet18", "convnext_atto", "pvt_v2_b0"])
def test_both_encoders_start_as_separate_copies_of_the_published_backbone(backbone, tmp_path):
    published = save_published(backbone, tmp_path)
    network = pretrained_network(depthflow(backbone), local_weights(tmp_path)).eval()
    picture = torch.rand(1, 3, 64, 64)
    mean, std = (torch.tensor(rgb).view(3, 1, 1) for rgb in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    for encoder in (network.image_encoder, network.flow_encoder):
        torch.testing.assert_close(encoder(picture)[-1], published((picture - mean) / std))
    assert not {*network.image_encoder.parameters()} & {*network.flow_encoder.parameters()}


@pytest.mark.parametrize(
    ("held", "wanted"),
    [("mit-b0", "mit-b1"), ("mit-b0", "resnet18"), ("resnet18", "resnet34"), ("resnet34", "resnet18")],
)
def test_the_weights_of_another_backbone_are_refused(held, wanted, tmp_path):
    save_published(held, tmp_path)
    with pytest.raises(UserError, match=f"does not hold.* {wanted}"):
        pretrained_network(depthflow(wanted), local_weights(tmp_path))
