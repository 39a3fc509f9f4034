import pytest
import torch
from torch import nn

from tune_constraints.models import BiLSTM, lay_out


@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [3, 20, 1, 7, 7, 2, 11, 1]])
def test_lanes_equal_a_plain_lstm_on_each_sequence_alone(lengths):
    torch.manual_seed(0)
    ours, plain = BiLSTM(5, 4), nn.LSTM(5, 4, bidirectional=True)
    plain.load_state_dict(
        {k: v[:, :5] if "weight_ih" in k else v for k, v in ours.lstm.state_dict().items()}
    )
    words, target = torch.randn(sum(lengths), 5), torch.randn(sum(lengths), 8)
    found = ours(words, *lay_out(torch.tensor(lengths)))
    expected = torch.cat([plain(sequence)[0] for sequence in words.split(lengths)])
    torch.testing.assert_close(found, expected)
    ((found + expected) * target).sum().backward()
    for name, weight in ours.lstm.named_parameters():
        gradient = plain.get_parameter(name).grad
        if "weight_ih" in name:
            gradient = nn.functional.pad(gradient, (0, 1))
        torch.testing.assert_close(weight.grad, gradient)


@pytest.mark.parametrize("factor", [1e-5, 0, -1])
def test_no_update_opens_the_gate_between_sequences(factor):
    torch.manual_seed(0)
    model, lengths = BiLSTM(5, 4), torch.tensor([9, 2, 3, 2])
    words = torch.randn(int(lengths.sum()), 5)
    expected = model(words, *lay_out(lengths))
    with torch.no_grad():
        for weight in model.lstm.weight_ih_l0, model.lstm.weight_ih_l0_reverse:
            weight[:, -1] *= factor
    first, second = (model(words, *lay_out(lengths)) for _ in range(2))
    assert torch.equal(first, expected)
    (first + second).sum().backward()  # The second pass has not spoilt the first one's graph.
