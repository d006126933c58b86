"""The smallest case: two numbers, three ops, and the gradient of every node."""

import tinygrad_rnn as tg

a = tg.Parameter(2.0, name="a")
b = tg.Parameter(-3.0, name="b")
product = (a * b).named("product")
total = (product + a).named("total")
y = (total**2).named("y")

y.backward()
for node in (y, total, product, b, a):
    print(f"{node.name:8} = {node.item():3.0f}    dy/d{node.name:8} = {node.grad:3.0f}")

# a is used twice, so its gradient is the sum over two paths: 2·total·b + 2·total.
assert a.grad == 2 * total.item() * (b.item() + 1)

tg.draw(y, "scalar_expression.svg")
print("Drew scalar_expression.svg")
