"""Real diffusers pipelines and transformers models, small and with random weights, so that nothing is downloaded."""

from typing import Any

import diffusers
import tokenizers
import transformers

WORDS = ["[pad]", "[unknown]", "a", "cat", "dog", "on", "the", "moon", "once", "upon", "time"]
TEXT_WIDTH = 32


def tokenizer() -> Any:
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[unknown]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[pad]", model_max_length=8)


def text_encoder() -> Any:
    sizes: dict[str, Any] = {"hidden_size": TEXT_WIDTH, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=64, num_hidden_layers=2, bos_token_id=1, eos_token_id=2, **sizes)
    return transformers.CLIPTextModel(config).eval()


def vae() -> Any:
    return diffusers.AutoencoderKL(
        block_out_channels=(8, 16),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
        shift_factor=0.0,
    ).eval()


def stable_diffusion() -> Any:
    unet = diffusers.UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    ).eval()
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(
        vae(), text_encoder(), tokenizer(), unet, scheduler, None, None, requires_safety_checker=False
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def llama(width: int = 64) -> Any:
    sizes: dict[str, Any] = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=2, eos_token_id=None, pad_token_id=0, **sizes)
    return transformers.LlamaForCausalLM(config).eval()
