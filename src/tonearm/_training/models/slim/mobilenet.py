"""MobileNet 1 and 2."""

from torch import nn

from tonearm._training.models.slim.layers import GlobalMean, Residual, Scope


def _conv(scope: Scope, name: str, stride: int = 1) -> nn.Module:
    return scope.conv(name, stride, activation=nn.ReLU6)


def _depthwise(scope: Scope, name: str, stride: int) -> nn.Module:
    return scope.conv(name, stride, activation=nn.ReLU6, kernel="depthwise_weights")


def mobilenet_v1(scope: Scope) -> list[nn.Module]:
    layers = [_conv(scope, "Conv2d_0", 2)]
    for number in range(1, 14):
        stride = 2 if number in (2, 4, 6, 12) else 1
        layers.append(_depthwise(scope, f"Conv2d_{number}_depthwise", stride))
        layers.append(_conv(scope, f"Conv2d_{number}_pointwise"))
    return [*layers, GlobalMean(), nn.Dropout(0.001)]


def mobilenet_v2(scope: Scope) -> list[nn.Module]:
    layers = [_conv(scope, "Conv", 2)]
    inputs = scope.shape("Conv/weights")[-1]
    for number in range(17):
        inner = scope / (f"expanded_conv_{number}" if number else "expanded_conv")
        stride = 2 if number in (1, 3, 6, 13) else 1
        block = nn.Sequential(
            *([_conv(inner, "expand")] if number else []),
            _depthwise(inner, "depthwise", stride),
            inner.conv("project", activation=None),
        )
        outputs = inner.shape("project/weights")[-1]
        # Slim adds the input wherever it fits, so a narrow network has more shortcuts.
        layers.append(Residual(block) if stride == 1 and inputs == outputs else block)
        inputs = outputs
    return [*layers, _conv(scope, "Conv_1"), GlobalMean(), nn.Dropout(0.2)]
