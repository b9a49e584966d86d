"""Feed SemanticKITTI's voxels to a spconv sparse convolution on the CPU, and label every original point.

python examples/sparse_convolution.py ROOT SPLIT
"""

import sys

import spconv.pytorch as spconv
import torch

import streamseg as ss


def main(root, split):
    source = ss.sources.semantic_kitti(root, split).take(8).decode()
    grid = {"voxel_size": (0.4, 0.4, 0.4), "point_cloud_range": (-50, -50, -4, 50, 50, 2)}
    pipe = source.voxelize(**grid, max_num_points=10, max_voxels=40000).batch(1)

    torch.manual_seed(0)
    # spconv has no backward pass on the CPU, so only the linear head learns here.
    encoder = spconv.SparseSequential(spconv.SubMConv3d(4, 64, 3, bias=False), torch.nn.ReLU()).eval()
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Linear(64, source.num_classes))
    optimizer = torch.optim.Adam(head.parameters(), lr=0.05)

    for batch in pipe.loader():
        voxels = batch.voxels
        with torch.no_grad():
            sparse = spconv.SparseConvTensor(voxels.mean(), voxels.coords, list(voxels.grid_shape), len(batch))
            features = encoder(sparse).features
        target = voxels.majority_labels()
        for _ in range(60):
            loss = torch.nn.functional.cross_entropy(head(features), target, ignore_index=batch.ignore_index)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        (predicted,), (truth,) = batch.restore_points(head(features).argmax(1)), batch.original_point_labels
        accuracy = (predicted == truth)[truth != batch.ignore_index].float().mean()
        print(f"{batch.keys[0]}: {len(voxels)} voxels, dropped {dict(batch.dropped)}, training accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
