# The built-in graph of `repro pglbox --smoke`: users click items, and items belong to shops.
# To train a graph of your own, copy this file, edit the paths and pass it as --config-file.
gpus: [0]
graph_data_hdfs_path: ""
graph_data_local_path: "./data/"
etype2files: "user2item:user2item,item2shop:item2shop"
ntype2files: "user:node_types,item:node_types,shop:node_types"
num_part: 4
symmetry: True
slots: []

meta_path: "user2item-item2user;item2user-user2item;shop2item-item2shop"
walk_len: 8
walk_times: 2
win_size: 2
neg_num: 5

emb_size: 16
init_range: 0.1
sparse_lr: 0.05
dense_lr: 0.001
loss_type: nce
sage_mode: False
sage_layer_type: "GraphSAGEMean"
sage_alpha: 0.9
sage_act: "relu"
samples: [5]

epochs: 3
batch_size: 1024
need_train: True
need_inference: True
warm_start_from: null
working_root: ./working_root
