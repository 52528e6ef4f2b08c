"""One model, x >> X >> p >> Y << y, and three ways to resolve it: train, predict and attack."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from pdgl import Focus, Point, Points, Real, Table, Var, cpd, hard, inconsistency, run

X, Y = Real("X", 64), Var("Y", 10)


def main(small: bool = False):
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = pixels.float() / 16
    net = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
    p = cpd(net)

    def resolve(title, m, focus, steps=1):
        before = inconsistency(m).value
        run(m, focus, steps)
        guess = net(x.value).softmax(0).max(0)
        print(
            f"{title:<28}{before:8.3f}{inconsistency(m).value:8.3f}"
            f"   {guess.indices}, with probability {guess.values:.2f}"
        )

    x, y = Point(images[-1]), Table()
    print(
        f"{'Control':<28}{'Before':>8}{'After':>8}   The network reads a held-out {labels[-1]} as"
    )

    training = Points(images[:-1]) >> X >> p >> Y << Points(labels[:-1])
    train = Focus(control={p: 0.02}, optimizer=torch.optim.Adam)
    resolve("θ: training", training, train, 25 if small else 200)
    resolve("y: the forward pass", x >> X >> p >> Y << hard(y), Focus(control=[y]))
    resolve("x: an attack, towards 0", x >> X >> p >> Y << Point(0), Focus(control={x: 0.3}))

    print(f"\ny is within {(y.probs - net(images[-1]).softmax(0)).abs().max():.0e} of the softmax.")
    print(f"x moved by {(x.value - images[-1]).norm() / images[-1].norm():.0%} of its length.")


if __name__ == "__main__":
    main()
