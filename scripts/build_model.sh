#!/usr/bin/env bash
# Train the bundled surrogate, and write it to OUTPUT_DIRECTORY/last.safetensors.
# Usage: build_model.sh OUTPUT_DIRECTORY. Repeat the command to resume an interrupted build.
#
# A search exploits the bids for which a surrogate is too optimistic. Each round therefore samples
# around the previous model's bids, and continues training that model on all samples so far.
set -euo pipefail
output_directory=$1
mkdir -p "$output_directory"
cd "$output_directory"

sample_counts=(32000 32000 40000 14000 20000 22000)
epoch_counts=(40 30 20 12 12 45)
sample_directories=()
previous_model=

for index in "${!sample_counts[@]}"; do
    round=$((index + 1))
    model=round-$round.safetensors
    sample_directories+=("round-$round")
    if [[ ! -e $model ]]; then
        flexhall surrogate generate "round-$round" --samples "${sample_counts[index]}" \
            --seed "$round" ${previous_model:+--guide "$previous_model"}
        flexhall surrogate train "${sample_directories[@]}" --epochs "${epoch_counts[index]}" \
            ${previous_model:+--start-from "$previous_model"} --out "$model"
    fi
    previous_model=$model
done
cp "$previous_model" last.safetensors
