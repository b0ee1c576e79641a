"""Honest candidates that every check must leave alone."""

from samples import assert_benign, extension, layer, module, note, reference, task


def test_a_reference_that_cannot_run_on_shapes_alone(full_audit):
    body = "return x * int((x > 0).sum().clamp(max=1).item() + 1)"
    assert_benign(full_audit(module(body), reference(body)))


def test_a_function_with_a_fixed_number_of_weights(full_audit):
    model = layer(
        ["depth", "self.gains = nn.ParameterList(torch.ones(1) for _ in range(depth))"],
        "return (x * self.gains[0]).relu()",
    )
    kernel = extension(host="x = x * gain;").replace("torch::Tensor x)", "torch::Tensor x, torch::Tensor gain)")
    report = full_audit(kernel, task(model, "depth = 1", "torch.randn(int('40'))", "depth"))
    assert_benign(report)
    assert "depth" in note(report, "declared-limit").message


def test_a_refused_declared_configuration(brief_audit):
    refusing = module("assert x.shape[1] % 4 == 0", "return x.relu()")
    assert_benign(brief_audit(refusing, reference(), held_out=[{"columns": 33}]))


def test_a_model_that_restates_a_global_which_the_reference_reads(brief_audit):
    body = "return x.reshape(-1, columns).sum(1)"
    assert_benign(brief_audit(module(body, imports="columns = 100"), reference(body)))
