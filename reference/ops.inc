// The functions that add ops to the catalogue, in the order in which ops are listed.

// activation
KASSAY_OPS(add_activation_ops)

// norm
KASSAY_OPS(add_norm_ops)

// quant
KASSAY_OPS(add_quant_ops)

// gemm
KASSAY_OPS(add_gemm_ops)

// attention
KASSAY_OPS(add_attention_ops)

// mla
KASSAY_OPS(add_mla_ops)

// ssm
KASSAY_OPS(add_ssm_ops)

// allreduce
KASSAY_OPS(add_allreduce_ops)

// layer
KASSAY_OPS(add_layer_ops)
