import ray


@ray.remote
def square(number):
    return number * number, ray.get_runtime_context().get_node_id()


ray.init()
head = ray.get_runtime_context().get_node_id()
squares, nodes = zip(*ray.get([square.remote(number) for number in range(5)]), strict=True)
print(f"Hello from {'the head' if head in nodes else 'a worker'}: {list(squares)}")
