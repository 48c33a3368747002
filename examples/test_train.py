def test_it_repeats(assert_reproducible):
    assert_reproducible("python train.py --seed-numpy")
