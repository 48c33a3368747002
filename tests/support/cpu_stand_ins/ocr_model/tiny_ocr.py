"""A tiny model with the parts that MindSpeed-MM's trainer looks for in DeepSeek's. It is loaded as remote code."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput


class Config(PretrainedConfig):
    model_type = "tiny_ocr"


def _holding(**parts):
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


class Model(PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        eyes = _holding(model=_holding(model=_holding(layers=nn.ModuleList([nn.Linear(3, 32)]))))
        self.model = _holding(
            embed_tokens=nn.Embedding(300, 32), layers=nn.ModuleList([nn.Linear(32, 32)]), qwen2_model=eyes
        )
        self.lm_head = nn.Linear(32, 300)
        self.post_init()

    def forward(self, input_ids, labels, images, **_):
        colours = images[:, 1, 0, :, ::64, ::64].mean((-1, -2))
        seen = self.model.qwen2_model.model.model.layers[0](colours.to(torch.bfloat16))
        hidden = self.model.layers[0](self.model.embed_tokens(input_ids) + seen[:, None]).relu()
        logits = self.lm_head(hidden)[:, :-1].float()
        return CausalLMOutput(loss=nn.functional.cross_entropy(logits.transpose(1, 2), labels[:, 1:]))
